"""What hightide keeps in the state bucket: the record, the lock and frozen configurations."""
