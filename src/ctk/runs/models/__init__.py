"""`--model`: finds models on Hugging Face, and puts them in the cache that a job reads."""
