"""`loaderbench advise`: racing the candidates on a sample, and the advice that follows."""
