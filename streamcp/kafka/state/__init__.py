"""The state topic: what it holds, when a key is saved, and where a shard resumes."""
