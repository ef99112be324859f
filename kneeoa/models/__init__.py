"""The network, its initial weights and the model folder."""
