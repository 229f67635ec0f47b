"""CSV and Parquet files, cut into pieces and read as checked Arrow batches and rejects."""
