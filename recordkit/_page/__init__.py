"""A dataset as HTML: the page of `inspect --html`, and the view in a notebook."""
