"""The Kolmogorov-Arnold network, on torch and in compiled loops."""
