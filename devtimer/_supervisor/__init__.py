"""`devtimer run`'s own process. It starts the job, and merges and judges what that sends."""
