"""Contrastive PCA."""
