"""What is kept on disk: whole files, run folders and sweep folders."""
