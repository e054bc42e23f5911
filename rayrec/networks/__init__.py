"""KAN, MLP and autoencoder, and their training loop."""
