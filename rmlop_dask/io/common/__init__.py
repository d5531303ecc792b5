"""What all formats share: files, folders, tables and columns."""
