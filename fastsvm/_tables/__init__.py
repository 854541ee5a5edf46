"""What `TableEncoder` makes of each column of a raw table. It needs pandas, and is imported only for a table."""
