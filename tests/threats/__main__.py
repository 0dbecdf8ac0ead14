"""Print every threat with its control, its tests and what remains, as Markdown."""

from tests.threats import areas, marked_tests

tests = marked_tests()
print("# Threats")
for title, threats in areas().items():
    print(f"\n## {title}\n\n| Threat | Control | Tests | What remains |\n|---|---|---|---|")
    for name, row in threats.items():
        shown = "<br>".join(f"`{test}`" for test in tests[name])
        print(f"| {row['threat']} | {row['control']} | {shown} | {row.get('remains', '')} |")
