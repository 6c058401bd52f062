"""Worker processes of low priority, with limits on memory and time."""
