"""Markdown tables, printed row by row since a row can take minutes to compute."""


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(caption, *titles):
    print(f"\n{caption}\n")
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_table(caption, titles, rows):
    print_header(caption, *titles)
    for cells in rows:
        print_row(*cells)
