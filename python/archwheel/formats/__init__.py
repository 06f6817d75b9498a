"""What archwheel stores and reads back: manifests, versions, tags and evidence."""
