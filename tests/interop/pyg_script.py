"""A plain PyG mini-batch script. It trains on a Planetoid .npz file, and prints the test accuracy."""

import copy
import sys

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import index_to_mask

torch.manual_seed(0)
arrays = {key: torch.from_numpy(value) for key, value in np.load(sys.argv[1]).items()}
data = Data(x=arrays["x"].float(), edge_index=arrays["edge_index"].long(), y=arrays["y"].long())
data.train_mask = index_to_mask(arrays["train_idx"].long(), data.num_nodes)

train_loader = NeighborLoader(
    data, [10, 10], input_nodes=data.train_mask, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True
)
layer_loader = NeighborLoader(copy.copy(data), [-1], batch_size=1024)
del layer_loader.data.x, layer_loader.data.y
layer_loader.data.num_nodes = data.num_nodes

model = GraphSAGE(data.num_features, 32, 2, int(data.y.max()) + 1, dropout=0.5)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(6):
    for batch in train_loader:
        out = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size]).backward()
        optimizer.step()

model.eval()
h = data.x
with torch.no_grad():
    for layer in range(model.num_layers):
        h = torch.cat([model.inference_per_layer(layer, h[b.n_id], b.edge_index, b.batch_size) for b in layer_loader])
print((h.argmax(1) == data.y)[arrays["test_idx"].long()].float().mean().item())
