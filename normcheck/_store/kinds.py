from normcheck._store.reader import looks_golden as looks_golden
