<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ url or "urn:" ~ project | urlencode }}#alerts</id>
  <title>{{ project }} alerts</title>
  <author><name>{{ project }}</name></author>
  <link href="index.html"/>
  <updated>{{ now | iso }}</updated>
  {% for event in events | sort(attribute="time", reverse=true) %}
  {% set c = event.card %}
  {% if loop.index <= 100 or c in open %}
  <entry>
    <id>{{ url or "urn:" ~ project | urlencode }}#alert-{{ c.anchor }}-{{ event.id }}</id>
    <title>{{ c.heading }} ({{ event.what }})</title>
    <link href="index.html#{{ c.anchor }}"/>
    <updated>{{ event.time | iso }}</updated>
    <summary type="text">{% if event.decision %}Triage: {{ event.decision }}. {% endif %}{{ c.view.title }}, {{ c.view.rows[0].state }}. In {{ c.view.where }}: {{ c.view.subject[:300] }}. To reproduce: {{ c.view.command }}</summary>
  </entry>
  {% endif %}
  {% endfor %}
</feed>
