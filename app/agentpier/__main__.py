from agentpier.cli.main import app

app(prog_name="agentpier")
