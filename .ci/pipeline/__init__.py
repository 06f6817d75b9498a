"""The steps of the workflows. docs/pipeline.md explains them."""
