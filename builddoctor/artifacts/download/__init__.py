"""`--with-deps`: fetch the dependencies that provide a wheel's libraries."""
