"""The same applications under the paths that a homework's root folder gives them."""
