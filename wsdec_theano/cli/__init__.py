"""The `wsdec` command."""
