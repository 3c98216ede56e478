//! Charts as SVG: panels stacked over one horizontal axis.

use std::path::Path;

use anyhow::Context;
use plotters::coord::Shift;
use plotters::prelude::*;

const WIDTH: u32 = 900;
const PANEL_HEIGHT: u32 = 230;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which stay apart for readers with colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub(super) struct Chart<'a> {
    pub(super) title: String,
    pub(super) x_label: &'a str,
    pub(super) x: Vec<f64>,
    pub(super) panels: Vec<Panel<'a>>,
}

pub(super) struct Panel<'a> {
    pub(super) y_label: &'a str,
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    name: String,
    /// One for each point of the horizontal axis; `None` where nothing was measured.
    y: Vec<Option<f64>>,
}

impl Line {
    pub(super) fn new(name: &str, y: impl IntoIterator<Item = impl Into<Option<f64>>>) -> Self {
        Self { name: name.into(), y: y.into_iter().map(Into::into).collect() }
    }
}

impl Chart<'_> {
    pub(super) fn save(&self, path: &Path) -> anyhow::Result<()> {
        let mut svg = String::new();
        let height = 80 + PANEL_HEIGHT * self.panels.len() as u32;
        self.draw(&SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area())?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
    }

    fn draw(&self, root: &DrawingArea<SVGBackend<'_>, Shift>) -> anyhow::Result<()> {
        root.fill(&WHITE)?;
        let body = root.margin(10, 0, 0, 0).titled(&self.title, (FONT, 22))?;
        for (area, panel) in body.split_evenly((self.panels.len(), 1)).iter().zip(&self.panels) {
            self.draw_panel(area, panel)?;
        }
        Ok(root.present()?)
    }

    fn draw_panel(
        &self,
        area: &DrawingArea<SVGBackend<'_>, Shift>,
        panel: &Panel<'_>,
    ) -> anyhow::Result<()> {
        let top = |most: f64| if most > 0.0 { most } else { 1.0 };
        let highest = panel.lines.iter().flat_map(|line| line.y.iter().flatten().copied());
        let y_top = top(highest.fold(0.0, f64::max) * 1.1);
        let x_top = top(self.x.last().copied().unwrap_or_default());
        // The legend has a column of its own, so that it hides no data.
        let (plot, legend) = area.split_horizontally(WIDTH - 150);
        let mut chart = ChartBuilder::on(&plot)
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..x_top, 0.0..y_top)?;
        let number = |value: &f64| format!("{}", (value * 1e6).round() / 1e6);
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .y_labels(6)
            .x_label_formatter(&number)
            .y_label_formatter(&number)
            .x_desc(self.x_label)
            .y_desc(panel.y_label)
            .label_style((FONT, 16))
            .draw()?;
        // The first line is drawn last, on top.
        for (index, line) in panel.lines.iter().enumerate().rev() {
            let style = COLOURS[index % COLOURS.len()].stroke_width(2);
            let points = self.x.iter().zip(&line.y).filter_map(|(&x, &y)| Some((x, y?)));
            chart.draw_series(LineSeries::new(points, style))?;
            if index < COLOURS.len() {
                let y = 22 + 20 * index as i32;
                legend.draw(&PathElement::new([(4, y), (24, y)], style))?;
                legend.draw(&Text::new(&*line.name, (30, y - 6), (FONT, 16)))?;
            }
        }
        Ok(())
    }
}
