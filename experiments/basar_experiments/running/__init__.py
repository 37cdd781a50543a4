"""From settings to results: choosing clips, attacking shards, and summing up."""
