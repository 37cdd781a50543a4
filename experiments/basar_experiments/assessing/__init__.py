"""`basar assess`: one fixed protocol of runs, checks on them, and a verdict."""
