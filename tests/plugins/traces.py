"""The OpenTelemetry SDK, exporting to memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from turnkit.plugins.telemetry import Telemetry


class Traces:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.provider, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def plugin(self, **options):
        return Telemetry(tracer_provider=self.provider, meter_provider=self.meters, **options)

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def named(self, operation):
        return [span for span in self.spans if span.name.split()[0] == operation]

    def paths(self):
        """Each span's name, after those of its ancestors."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return set(map(path, self.spans))

    def points(self):
        [resource] = self.reader.get_metrics_data().resource_metrics
        return {
            m.name: m.data.data_points for scope in resource.scope_metrics for m in scope.metrics
        }
