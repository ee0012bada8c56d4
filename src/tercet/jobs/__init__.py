"""Starting, watching and stopping the processes that train."""
