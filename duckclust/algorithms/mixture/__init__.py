"""Finite mixtures fitted by EM: Gaussian mixtures and latent class analysis."""
