"""What lies below the tape: the extension, drivers, device arrays, dtypes and generators."""
