"""Sound ops made of steps. Most faulty kernels swap one step, so that is all that is wrong."""
