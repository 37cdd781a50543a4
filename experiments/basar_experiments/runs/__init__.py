"""From settings to a folder of results: choosing clips, attacking shards, and going on."""
