<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ url or "urn:" ~ project | urlencode }}#alerts</id>
  <title>{{ project }} alerts</title>
  <author><name>{{ project }}</name></author>
  <link href="index.html"/>
  <updated>{{ now | iso }}</updated>
  {% for a in open.shown + fixed.shown %}
  <entry>
    <id>{{ url or "urn:" ~ project | urlencode }}#alert-{{ a.id }}-{{ a.state }}</id>
    <title>{{ a.title }} ({{ a.state }})</title>
    <link href="index.html#{{ 'good-' if a.state == 'fixed' }}{{ a.id }}"/>
    <updated>{{ a.time | iso }}</updated>
    <summary type="text">In {{ a.where }}: {{ a.subject[:300] }}. To reproduce: {{ a.command }}</summary>
  </entry>
  {% endfor %}
</feed>
