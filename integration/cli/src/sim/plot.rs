//! Charts as SVG: a stack of panels.

use std::path::Path;

use anyhow::Context;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::units::Size;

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
    pub(super) panels: Vec<Panel<'a>>,
}

/// A horizontal axis, and the points on it at which lines have values.
#[derive(Clone)]
pub(super) struct Abscissa<'a> {
    pub(super) axis: Axis<'a>,
    pub(super) values: Vec<f64>,
}

impl<'a> Abscissa<'a> {
    pub(super) fn panel(&self, y_label: &'a str, lines: Vec<Line>) -> Panel<'a> {
        Panel { x: self.clone(), y_label, lines }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Axis<'a> {
    /// From zero, with this label.
    Linear(&'a str),
    /// Message sizes in bytes, on a logarithmic scale.
    Sizes,
}

impl Axis<'_> {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::Linear(_) => value,
            Self::Sizes => value.max(1.0).log10(),
        }
    }

    /// The label of the tick at `place`.
    fn tick(self, place: f64) -> String {
        match self {
            Self::Linear(_) => format!("{}", (place * 1e6).round() / 1e6),
            Self::Sizes if (place - place.round()).abs() > 1e-6 => String::new(),
            Self::Sizes => Size::from_bytes(10_u64.pow(place.round() as u32)).to_string(),
        }
    }
}

pub(super) struct Panel<'a> {
    x: Abscissa<'a>,
    y_label: &'a str,
    lines: Vec<Line>,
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
            Self::draw_panel(area, panel)?;
        }
        Ok(root.present()?)
    }

    fn draw_panel(
        area: &DrawingArea<SVGBackend<'_>, Shift>,
        panel: &Panel<'_>,
    ) -> anyhow::Result<()> {
        let top = |most: f64| if most > 0.0 { most } else { 1.0 };
        let highest = panel.lines.iter().flat_map(|line| line.y.iter().flatten().copied());
        let y_top = top(highest.fold(0.0, f64::max) * 1.1);
        let Abscissa { axis, values: ref x } = panel.x;
        let place = |x: Option<&f64>| axis.place(x.copied().unwrap_or_default());
        let (first, last) = (place(x.first()), place(x.last()));
        let (x_label, x_range) = match axis {
            Axis::Linear(label) => (label, 0.0..top(last)),
            Axis::Sizes => ("message size", first.floor()..last.floor() + 1.0),
        };
        // The legend has a column of its own, so that it hides no data.
        let (plot, legend) = area.split_horizontally(WIDTH - 170);
        let mut chart = ChartBuilder::on(&plot)
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(70)
            .build_cartesian_2d(x_range, 0.0..y_top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .y_labels(6)
            .x_label_formatter(&|&x| axis.tick(x))
            .y_label_formatter(&|&y| Axis::Linear(panel.y_label).tick(y))
            .x_desc(x_label)
            .y_desc(panel.y_label)
            .label_style((FONT, 16))
            .draw()?;
        // The first line is drawn last, on top.
        for (index, line) in panel.lines.iter().enumerate().rev() {
            let style = COLOURS[index % COLOURS.len()].stroke_width(2);
            let points = x.iter().zip(&line.y).filter_map(|(&x, &y)| Some((axis.place(x), y?)));
            // Sizes are few, and a flow may have only one.
            let dot = if matches!(axis, Axis::Sizes) { 3 } else { 0 };
            chart.draw_series(LineSeries::new(points, style.filled()).point_size(dot))?;
            if index < COLOURS.len() {
                let y = 22 + 20 * index as i32;
                legend.draw(&PathElement::new([(4, y), (24, y)], style))?;
                legend.draw(&Text::new(&*line.name, (30, y - 6), (FONT, 16)))?;
            }
        }
        Ok(())
    }
}
