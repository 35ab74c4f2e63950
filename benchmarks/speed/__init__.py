"""Speed and memory of whole processes, beside a peer in the same run."""
