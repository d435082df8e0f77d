"""The default models: a few cheap learners, blended by how they have done of late."""
