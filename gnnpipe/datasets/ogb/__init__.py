"""The folders of the Open Graph Benchmark."""
