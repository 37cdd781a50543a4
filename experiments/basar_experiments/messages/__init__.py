"""What users are told: errors in one line, tables and progress."""
