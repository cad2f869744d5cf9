"""A graph that is split over the ranks of `torch.distributed`."""
