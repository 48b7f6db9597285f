"""What is added to the gateway: skills, plugins, cloud agents and gamification."""
