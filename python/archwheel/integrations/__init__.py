"""gpt-oss on archwheel's ops, inside other frameworks. Importing this loads none of them."""
