"""Every tool, by group, in the order in which clients see them."""

from omniroute.tools import (
    advice,
    ccr,
    combos,
    compression,
    corpus,
    discovery,
    gamification,
    github_skills,
    guides,
    health,
    lists,
    memory,
    notion,
    obsidian,
    requests,
    spend,
    web,
)

GROUPS = {
    "Discovery": discovery.TOOLS,
    "Requests": requests.TOOLS,
    "Combos": combos.TOOLS,
    "Advice": advice.TOOLS,
    "Spend and caches": spend.TOOLS,
    "Health and pools": health.TOOLS,
    "Models and proxies": lists.TOOLS,
    "Compression": compression.TOOLS,
    "CCR store": ccr.TOOLS,
    "Memory": memory.TOOLS,
    "Local corpus": corpus.TOOLS,
    "Web": web.TOOLS,
    "Notion": notion.TOOLS,
    "Obsidian": obsidian.TOOLS,
    "GitHub skills": github_skills.TOOLS,
    "Agent Skills catalog": guides.TOOLS,
    "Gamification": gamification.TOOLS,
}
ALL_TOOLS = tuple(tool for group in GROUPS.values() for tool in group)
