# Only the run folder.
name: none
