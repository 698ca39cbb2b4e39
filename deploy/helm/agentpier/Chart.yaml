apiVersion: v2
name: agentpier
description: An OpenAI-compatible gateway that runs the tool loop on the server.
type: application
version: 0.1.0
appVersion: 0.1.0
