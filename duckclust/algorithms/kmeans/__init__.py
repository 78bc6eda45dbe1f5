"""k-means, k-medians and spherical k-means."""
