"""`daps audit`: test the claims of both papers, and the code's conformance to their equations."""
