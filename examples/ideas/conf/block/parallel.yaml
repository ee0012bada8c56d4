name: parallel
_target_: parallel.ParallelBlock
