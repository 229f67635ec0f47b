"""`convert`: checks a call, holds the output folder, and hands the job to Beam."""
