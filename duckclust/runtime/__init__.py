"""Runtime support: kernel compilation, threads, the memory budget and cancellation."""
