"""Input files of every format, cut into pieces and read as batches.

`protocol` says what the reader of a format must do. `scanning` lists those readers and
has them count each file's rows; `planning` cuts the rows into pieces and reads a piece.
"""
