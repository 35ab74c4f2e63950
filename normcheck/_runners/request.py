from normcheck._runners.messages import Request as Request  # MOVED
