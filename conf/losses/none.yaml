# The task's loss alone. A file of this group holds NAME: {_target_: ..., SETTING: ...} for each further loss.
