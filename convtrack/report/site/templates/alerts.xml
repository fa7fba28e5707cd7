<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ url or "urn:" ~ project | urlencode }}#alerts</id>
  <title>{{ project }} alerts</title>
  <author><name>{{ project }}</name></author>
  <link href="index.html"/>
  <updated>{{ now | iso }}</updated>
  {% for c in (open + fixed + settled) | sort(attribute="updated", reverse=true) %}
  {% if loop.index <= 100 or c in open %}
  <entry>
    <id>{{ url or "urn:" ~ project | urlencode }}#alert-{{ c.anchor }}-{{ c.status }}</id>
    <title>{{ c.heading }} ({{ c.status }})</title>
    <link href="index.html#{{ c.anchor }}"/>
    <updated>{{ c.updated | iso }}</updated>
    <summary type="text">{{ c.view.title }}, {{ c.view.rows[0].state }}. In {{ c.view.where }}: {{ c.view.subject[:300] }}. {% if c.view.decision %}Triage: {{ c.view.decision }} {% endif %}To reproduce: {{ c.view.command }}</summary>
  </entry>
  {% endif %}
  {% endfor %}
</feed>
