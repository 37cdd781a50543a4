"""`basar assess`: one fixed protocol of runs on each victim."""
